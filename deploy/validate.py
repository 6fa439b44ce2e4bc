"""Validates the Compose and Kubernetes files against their schemas, with no engine or cluster.

Needs `docker-compose` on the PATH, and: pip install dask-kubernetes kubernetes-validate
"""

import os
import subprocess
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import kubernetes_validate
import yaml

HERE = Path(__file__).parent


def closed(schema: object) -> object:
    """Return a schema that also refuses unknown keys, which Kubernetes would silently drop."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **schema} if "properties" in schema and "type" in schema else schema


def main() -> None:
    folders = {"IMAGERY": str(HERE), "RESULTS": str(HERE)}
    subprocess.run(
        ["docker-compose", "-f", HERE / "compose.yaml", "config", "-q"], env=os.environ | folders, check=True
    )
    job, policy = yaml.safe_load_all((HERE / "kubernetes.yaml").read_text())
    [definition] = Path(find_spec("dask_kubernetes").origin).parent.rglob("crds/daskjob.yaml")
    schema = yaml.safe_load(definition.read_text())["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    jsonschema.validate(job["spec"], closed(schema["properties"]["spec"]))
    kubernetes_validate.validate(policy, "1.36", strict=True)
    print("compose.yaml and kubernetes.yaml are valid.")


if __name__ == "__main__":
    main()
