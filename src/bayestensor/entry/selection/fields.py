"""The field that predicts: that of what the tensor's share leaves of the target."""

from dataclasses import replace

from bayestensor.entry.field.field import Field
from bayestensor.entry.field.precision import Precision
from bayestensor.entry.selection.choice import Chosen


def predicting_field(chosen: Chosen, start: Precision | None, is_final: bool = False) -> Precision | None:
    """Learned from the parameters of `start`; the last time, from a larger sample."""
    fit, _, share = chosen
    if start is None or not isinstance(fit.noise, Field):
        return None
    field = replace(fit.noise.inverse, parameters=start.parameters)
    residuals = field.readings.residuals(fit.entries, fit.moments(), share)
    return field.learned(residuals, is_final)
