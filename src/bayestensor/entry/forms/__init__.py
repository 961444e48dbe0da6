"""Tucker, CP and train, and the contractions that they are made of."""

from bayestensor.entry.forms.base import Form, lifted_core, lowered_core
from bayestensor.entry.forms.cp import CP
from bayestensor.entry.forms.train import TensorTrain
from bayestensor.entry.forms.tucker import Tucker

__all__ = ["CP", "Form", "TensorTrain", "Tucker", "lifted_core", "lowered_core"]
