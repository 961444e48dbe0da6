"""The compiled loops over entries. Every form is built from these; `x[at]` is entry n's row of x."""

from bayestensor.foundations.runtime.compiled import compiled
from bayestensor.foundations.typing import Array


@compiled
def add_rows(out: Array, out_at: Array, rows: Array) -> None:
    """out[at] += rows[n], for out (S, P) and rows (n, P)."""
    for n in range(len(out_at)):
        o = out_at[n]
        for i in range(rows.shape[1]):
            out[o, i] += rows[n, i]


@compiled
def add_outer(
    out: Array, out_at: Array, weight: Array, left: Array, left_at: Array, right: Array, right_at: Array
) -> None:
    """out[at] += weight · left[at] ⊗ right[at], for out (S, P, Q), left (·, P) and right (·, Q)."""
    for n in range(len(out_at)):
        o, a, b = out_at[n], left_at[n], right_at[n]
        for i in range(left.shape[1]):
            scale = weight[n] * left[a, i]
            for j in range(right.shape[1]):
                out[o, i, j] += scale * right[b, j]


@compiled
def add_applied(
    out: Array, out_at: Array, weight: Array, matrix: Array, matrix_at: Array, vector: Array, vector_at: Array
) -> None:
    """out[at] += weight · matrix[at] @ vector[at], for out (S, P), matrix (·, P, Q) and vector (·, Q)."""
    for n in range(len(out_at)):
        o, a, b = out_at[n], matrix_at[n], vector_at[n]
        for i in range(matrix.shape[1]):
            total = 0.0
            for j in range(matrix.shape[2]):
                total += matrix[a, i, j] * vector[b, j]
            out[o, i] += weight[n] * total


@compiled
def add_product(
    out: Array, out_at: Array, weight: Array, left: Array, left_at: Array, right: Array, right_at: Array
) -> None:
    """out[at] += weight · left[at] * right[at], element by element, for matrices of P columns."""
    for n in range(len(out_at)):
        o, a, b, scale = out_at[n], left_at[n], right_at[n], weight[n]
        for i in range(out.shape[1]):
            out[o, i] += scale * left[a, i] * right[b, i]


@compiled
def multiply_rows(out: Array, rows: Array, rows_at: Array) -> None:
    """out[n] *= rows[at], element by element."""
    for n in range(len(rows_at)):
        a = rows_at[n]
        for i in range(out.shape[1]):
            out[n, i] *= rows[a, i]
