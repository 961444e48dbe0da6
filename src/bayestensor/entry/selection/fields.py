"""The field that predicts: that of what the tensor's share leaves of the target."""

from dataclasses import replace

from bayestensor.entry.field.field import Field
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.selection.choice import Chosen
from bayestensor.entry.selection.overfitting import gain_on, held_out_mean
from bayestensor.entry.selection.ranks.search import WORTHWHILE


def with_predicting_field(chosen: Chosen, alone: Precision | None) -> tuple[Chosen, Precision | None]:
    """A share below 1 stands only if this field makes up for it on the held-out rows."""
    fit, _, share = chosen
    if alone is None or not isinstance(fit.noise, Field):
        return chosen, None
    readings, rows = fit.noise.inverse.readings, fit.entries.held_out
    residuals = readings.residuals(fit.entries, fit.moments(), share)
    start = fit.noise.inverse if share == 1 else alone
    field = replace(fit.noise.inverse, parameters=start.parameters).learned(residuals)
    if share < 1 and rows is not None:
        means = share * fit.moments().mean(rows.block.merged(fit.entries.strides))
        gain = gain_on(rows, held_out_mean(fit), means + field.at_held_out.mean(residuals.mean))
        if gain.value < 0 and gain.is_clear(WORTHWHILE):
            return with_predicting_field(chosen._replace(share=1.0), alone)
    return chosen, field


def final_field(chosen: Chosen, field: Precision | None) -> Precision | None:
    """The same, learned once more now that the fit has all rows."""
    fit, _, share = chosen
    if field is None or not isinstance(fit.noise, Field):
        return None
    field = replace(fit.noise.inverse, parameters=field.parameters)
    return field.learned(field.readings.residuals(fit.entries, fit.moments(), share), is_final=True)
