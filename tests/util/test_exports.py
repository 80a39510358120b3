import json.decoder

import pytest

from lab.util.exports import lazy_exports


def test_names_and_submodules_are_imported_on_first_use():
    get, listing, public = lazy_exports("json", {"decoder": ["JSONDecoder"], "absent": ["Later"]})
    assert public == listing() == ["JSONDecoder", "Later"]
    assert (get("JSONDecoder"), get("decoder")) == (json.decoder.JSONDecoder, json.decoder)
    with pytest.raises(AttributeError, match="module 'json' has no attribute 'scanstring'"):
        get("scanstring")
