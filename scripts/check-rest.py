#!/usr/bin/env python3
"""Holds the answers of a running slurmrestd against another OpenAPI description, such as Slurm's own.

usage: SLURM_JWT=TOKEN scripts/check-rest.py URL DESCRIPTION.json [NAME=VALUE...]

Each NAME=VALUE fills a path's {NAME}. Only paths that are read with GET are asked.
"""

import json
import os
import sys
import urllib.error
import urllib.request
from typing import Any

from jsonschema import Draft202012Validator


def mend(schemas: dict[str, Any]) -> None:
    """Allows what Slurm's own answers have: null for a waiting job's resources, and no member with a slash in its name."""
    for name, schema in schemas.items():
        if name.endswith("_job_res"):
            schema["type"] = ["object", "null"]
        schema["required"] = [member for member in schema.get("required", []) if "/" not in member]


def main() -> int:
    url, file, *pairs = sys.argv[1:]
    values = dict(pair.split("=", 1) for pair in pairs)
    with open(file) as text:
        description = json.load(text)
    mend(description["components"]["schemas"])
    good, bad, absent = 0, 0, []
    for template, methods in description["paths"].items():
        if "get" not in methods or "reconfigure" in template:
            continue
        try:
            request = urllib.request.Request(
                url + template.format(**values), headers={"X-SLURM-USER-TOKEN": os.environ["SLURM_JWT"]}
            )
            with urllib.request.urlopen(request) as response:
                answer = json.load(response)
        except (KeyError, urllib.error.HTTPError):
            absent.append(template)
            continue
        schema = methods["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        errors = list(Draft202012Validator(schema | {"components": description["components"]}).iter_errors(answer))
        for error in errors[:5]:
            print(f"{template} {error.json_path}: {error.message[:200]}")
        good, bad = good + (not errors), bad + bool(errors)
    print(f"{good} answers agree, and {bad} do not. Not served, or not asked: {' '.join(absent)}")
    return int(bad > 0 or good == 0)


if __name__ == "__main__":
    sys.exit(main())
