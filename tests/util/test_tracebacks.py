import json
import traceback

from lab.util.errors import LabError
from lab.util.tracebacks import own_frames


def test_the_users_frames_are_found_in_the_note_of_a_cause():
    try:
        json.loads("{")
    except ValueError:
        cause = LabError("in a subprocess")
        cause.add_note(traceback.format_exc())
    error = LabError("at frame 3")
    error.__cause__ = cause
    frames = own_frames(error)
    assert frames.count("File") == 1 and __file__ in frames and 'json.loads("{")' in frames
