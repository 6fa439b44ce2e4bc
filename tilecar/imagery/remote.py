"""Sources behind a URL: their GDAL paths, their versions, and listing a bucket."""

import uuid
from functools import lru_cache
from typing import Any

from tilecar.core.errors import SourceError
from tilecar.core.urls import is_url
from tilecar.imagery.gdal import Settings, cause


def gdal_path(url: str) -> str:
    """Return the path under which GDAL reads a URL."""
    return f"/vsis3/{url[5:]}" if url.lower().startswith("s3:") else f"/vsicurl/{url}"


def list_archive(path: str) -> list[str]:
    """Return the names in a zip archive at a GDAL path."""
    import pyogrio

    root = f"/vsizip/{{{path}}}/"
    return sorted(name.removeprefix(root) for name in pyogrio.vsi_listtree(root))


def _is_on(value: str) -> bool:
    return value.upper() not in ("NO", "FALSE", "OFF", "0")


@lru_cache(maxsize=4)
def _s3(options: tuple[tuple[str, str], ...]) -> Any:
    import botocore.config
    import botocore.session

    get = dict(options).get
    endpoint = get("AWS_S3_ENDPOINT")
    if endpoint and not is_url(endpoint):
        endpoint = f"{'https' if _is_on(get('AWS_HTTPS', 'YES')) else 'http'}://{endpoint}"
    unsigned = _is_on(get("AWS_NO_SIGN_REQUEST", "NO"))
    return botocore.session.get_session().create_client(
        "s3",
        endpoint_url=endpoint,
        region_name=get("AWS_REGION") or get("AWS_DEFAULT_REGION"),
        aws_access_key_id=get("AWS_ACCESS_KEY_ID"),
        aws_secret_access_key=get("AWS_SECRET_ACCESS_KEY"),
        aws_session_token=get("AWS_SESSION_TOKEN"),
        config=botocore.config.Config(signature_version=botocore.UNSIGNED if unsigned else None),
    )


def list_bucket(url: str, settings: Settings) -> list[str]:
    """Return the URL of every object under an `s3://` prefix."""
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, prefix = url[5:].partition("/")
    try:
        pages = _s3(tuple(settings.items())).get_paginator("list_objects_v2")
        found = pages.paginate(Bucket=bucket, Prefix=prefix).search("Contents[].Key")
        return [f"s3://{bucket}/{key}" for key in found if key]
    except (BotoCoreError, ClientError) as error:
        raise SourceError(
            f"{url} could not be listed: {cause(error)}. Check the address and the AWS_ variables; "
            "a public bucket needs AWS_NO_SIGN_REQUEST=YES."
        ) from None


def stamp(path: str, settings: Settings) -> str:
    """Return the version of a `/vsis3/` or `/vsicurl/` file; one that never recurs if the server won't say."""
    import urllib3

    if path.startswith("/vsis3/"):
        from botocore.exceptions import BotoCoreError, ClientError

        bucket, _, key = path.removeprefix("/vsis3/").partition("/")
        try:
            return str(_s3(tuple(settings.items())).head_object(Bucket=bucket, Key=key)["ETag"])
        except (BotoCoreError, ClientError):
            return uuid.uuid4().hex
    url = path.removeprefix("/vsicurl/")
    try:
        # GET, since a URL is signed for one method.
        headers = urllib3.make_headers(basic_auth=urllib3.util.parse_url(url).auth) | {"Range": "bytes=0-0"}
        retries = urllib3.Retry(3, backoff_factor=0.2, status_forcelist=[429, 500, 502, 503, 504])
        reply = urllib3.request("GET", url, headers=headers, retries=retries, timeout=30, preload_content=False)
        reply.close()
    except urllib3.exceptions.HTTPError:
        return uuid.uuid4().hex
    version = reply.headers.get("ETag") or reply.headers.get("Last-Modified")
    return f"{version} {reply.headers.get('Content-Range')}" if version and reply.status < 300 else uuid.uuid4().hex
