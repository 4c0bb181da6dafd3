from tests.release.surface import LISTING, surface


def test_the_public_surface_only_grows_and_only_on_purpose():
    listed, now = set(LISTING.read_text().splitlines()), surface()
    assert sorted(listed - set(now)) == [], "Released programs may use these, so they must stay."
    assert [line for line in now if line not in listed] == [], (
        "These would have to stay for good. Make them private, or else run `make surface`."
    )
