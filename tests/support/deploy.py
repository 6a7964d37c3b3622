"""The deployment examples, as their own tools read them."""

import json
import subprocess

import yaml

from tests.support.outside import ROOT, program

EXAMPLES = ROOT / "examples" / "deploy"
VARIABLES = {
    "ANTHROPIC_API_KEY": "upstream-key-0123456789",
    "AGENT_TOKEN": "agent-token-0123456789",
    "OPERATOR_TOKEN": "operator-token-0123456789",
    "SCRAPE_TOKEN": "scrape-token-0123456789",
    "REDIS_PASSWORD": "redis-password-0123456789",
}
SECRET = {
    "api-key": VARIABLES["ANTHROPIC_API_KEY"],
    "agent-token": VARIABLES["AGENT_TOKEN"],
    "operator-token": VARIABLES["OPERATOR_TOKEN"],
    "scrape-token": VARIABLES["SCRAPE_TOKEN"],
}


def compose_config(variables):
    command = [program("docker-compose"), "--env-file", "/dev/null", "config", "--format", "json"]
    return subprocess.run(command, cwd=EXAMPLES, env=variables, capture_output=True, text=True)


def compose_services():
    done = compose_config(VARIABLES)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


class Pod:
    def __init__(self):
        self.documents = list(yaml.safe_load_all((EXAMPLES / "kubernetes.yaml").read_text()))
        self.config_map, deployment = self.documents
        self.spec = deployment["spec"]["template"]["spec"]
        [self.bridge], [self.agent] = self.spec["initContainers"], self.spec["containers"]

    def environment(self, container):
        found = {}
        for variable in container["env"]:
            if "value" in variable:
                found[variable["name"]] = variable["value"]
            elif not (source := variable["valueFrom"]["secretKeyRef"]).get("optional"):
                found[variable["name"]] = SECRET[source["key"]]
        return found

    def write_volumes(self, folder):
        """Fill the bridge's read-only volumes. Returns the folder for each mount path."""
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        mounts = {}
        for mount in self.bridge["volumeMounts"]:
            if "emptyDir" not in (volume := volumes[mount["name"]]):
                place = mounts[mount["mountPath"]] = folder / mount["name"]
                place.mkdir()
                for name, text in (SECRET if "secret" in volume else self.config_map["data"]).items():
                    (place / name).write_text(text)
        return mounts
