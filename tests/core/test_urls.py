import pytest

from tilecar.core.urls import redact


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host/a.tif?X-Amz-Signature=abc&b=1 failed", "https://host/a.tif failed"),
        ("'/vsicurl/https://host/a.tif?sig=abc' not found", "'/vsicurl/https://host/a.tif' not found"),
        ("/vsizip/{/vsicurl/https://host/a.zip?sig=abc}/b.tif", "/vsizip/{/vsicurl/https://host/a.zip}/b.tif"),
        ("a.tif?sig=abc: not a TIFF", "a.tif not a TIFF"),
        ("msg='endofsignature, band 1: IReadBlock failed'", "msg='band 1: IReadBlock failed'"),
        ("Are tiles missing? See me@home.tif", "Are tiles missing? See me@home.tif"),
    ],
)
def test_credentials_are_cut_and_nothing_else(text, expected):
    assert redact(text) == expected
