"""TRANSITION"""

from official_inputs.files.listing import *  # noqa: F403
from official_inputs.files.split_names import *  # noqa: F403
