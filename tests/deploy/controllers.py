"""What the controllers of JobSet and Kubeflow make of the examples, as read from their source.

Only the fields that the examples use are followed. The controllers themselves are not run.
"""

import copy
import uuid

from tests.deploy.manifests import by_kind, kustomized

EXAMPLES = ("elastic", "indexed", "jobset", "trainjob", "pytorchjob")
_INDEX = "metadata.annotations['batch.kubernetes.io/job-completion-index']"


def as_env(**values):
    return [{"name": name, "value": str(value)} for name, value in values.items()]


def _container(template, name):
    (container,) = [each for each in template["spec"]["containers"] if each["name"] == name]
    return container


def _of_jobset(name, spec):
    labels = {
        "jobset.sigs.k8s.io/jobset-name": name,
        "jobset.sigs.k8s.io/jobset-uid": str(uuid.uuid4()),
    }
    yield {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True},
    }
    for replicated in spec["replicatedJobs"]:
        for index in range(replicated.get("replicas", 1)):
            job = {"completionMode": "Indexed", **copy.deepcopy(replicated["template"]["spec"])}
            job["template"]["metadata"]["labels"] |= labels
            job["template"]["spec"]["subdomain"] = name
            metadata = {"name": f"{name}-{replicated['name']}-{index}"}
            yield {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": job}


def _of_trainjob(name, spec, runtime):
    assert spec["runtimeRef"] == {"kind": runtime["kind"], "name": runtime["metadata"]["name"]}
    assert "torch" in runtime["spec"]["mlPolicy"]
    trainer, jobset = spec["trainer"], runtime["spec"]["template"]["spec"]
    (job,) = [each["template"] for each in jobset["replicatedJobs"]]
    assert job["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] == "trainer"
    job["spec"] |= {"parallelism": trainer["numNodes"], "completions": trainer["numNodes"]}
    container = _container(job["spec"]["template"], "node")
    container["command"] = trainer["command"]
    container["env"] += trainer.get("env", []) + as_env(
        PET_NNODES=trainer["numNodes"],
        PET_NPROC_PER_NODE=trainer["numProcPerNode"],
        PET_MASTER_ADDR=f"{name}-node-0-0.{name}",
        PET_MASTER_PORT=29500,
    )
    rank = {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": _INDEX}}}
    container["env"].append(rank)
    return _of_jobset(name, jobset)


def _of_pytorchjob(name, spec):
    policy, workers = spec["elasticPolicy"], spec["pytorchReplicaSpecs"]["Worker"]
    for index in range(workers["replicas"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(workers["template"])}
        pod["metadata"]["name"] = f"{name}-worker-{index}"
        pod["spec"]["restartPolicy"] = workers["restartPolicy"]
        _container(pod, "pytorch")["env"] += as_env(
            PYTHONUNBUFFERED=1,
            PET_NPROC_PER_NODE=spec["nprocPerNode"],
            PET_RDZV_BACKEND=policy["rdzvBackend"],
            PET_RDZV_ENDPOINT=f"{policy['rdzvHost']}:{policy['rdzvPort']}",
            PET_RDZV_ID=policy["rdzvId"],
            PET_NNODES=f"{policy['minReplicas']}:{policy['maxReplicas']}",
            PET_MAX_RESTARTS=policy["maxRestarts"],
        )
        yield pod


def runnable(example):
    """The example's objects, with each custom resource replaced by what it would become."""
    objects, made = kustomized(f"examples/{example}"), []
    for each in objects:
        name, spec = each["metadata"]["name"], each.get("spec")
        if each["kind"] == "JobSet":
            made += _of_jobset(name, spec)
        elif each["kind"] == "TrainJob":
            made += _of_trainjob(name, spec, by_kind(objects)["TrainingRuntime"])
        elif each["kind"] == "PyTorchJob":
            made += _of_pytorchjob(name, spec)
        elif each["kind"] != "TrainingRuntime":
            made.append(each)
    return made
