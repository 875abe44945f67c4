"""Write a Deployment or a LeaderWorkerSet with its Service, or a Job, for Kubernetes."""

import re
from collections.abc import Iterator
from typing import Any

from vllm_images.catalog.mounts import Mount
from vllm_images.deploy.quoting import dump
from vllm_images.deploy.service import Expansion, Service
from vllm_images.deploy.trust import usual_run
from vllm_images.errors import BadInput
from vllm_images.plan.image_config import HEALTH_COMMAND, HEALTH_SECONDS
from vllm_images.progress import Remark
from vllm_images.runtime import LOADING_SECONDS

_NODE_CACHE = "/var/cache/vllm-images"
_PROBE_PERIOD_S = 10
_PULL_S = 1800  # for scheduling a pod and pulling its image
Manifest = dict[str, Any]


def manifests(service: Service) -> str:
    name = re.sub(r"^(?=\d)", "x", re.sub(r"[._]", "-", service.workload.lower()))[:50].rstrip("-")
    cache = service.cache_folder if service.names_cache else f"{_NODE_CACHE}/{service.cache.name}"
    leader = _pod(service, name, 0, cache)
    if not service.is_server:
        leader["spec"]["restartPolicy"] = "Never"
        documents = [_object("batch/v1", "Job", name, {"backoffLimit": 0, "template": leader})]
    elif service.nodes == 1:
        spec = {
            "replicas": 1,
            "progressDeadlineSeconds": _PULL_S + _loading_seconds(service),
            "strategy": {"type": "Recreate"},  # a second pod would wait for the accelerators
            "selector": {"matchLabels": leader["metadata"]["labels"]},
            "template": leader,
        }
        documents = [_object("apps/v1", "Deployment", name, spec)]
    else:
        group = {
            "size": service.nodes,
            "restartPolicy": "RecreateGroupOnPodRestart",
            "leaderTemplate": leader,
            "workerTemplate": _pod(service, name, 1, cache),
        }
        spec = {"replicas": 1, "leaderWorkerTemplate": group}
        documents = [_object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", name, spec)]
    if port := service.port():
        ports = [{"name": "http", "port": port, "targetPort": port}]
        # A LeaderWorkerSet makes a headless Service of its own name.
        exposed = name if service.nodes == 1 else f"{name}-leader"
        spec = {"selector": leader["metadata"]["labels"], "ports": ports}
        documents.append(_object("v1", "Service", exposed, spec))
    # Kubernetes expands $(NAME) and reads $$ as $.
    return dump(documents, escape=lambda text: re.sub(r"\$(?=[$(])", "$$", text))


def notes(service: Service) -> list[Remark]:
    return [*_device_notes(service), *_registry_notes(service)]


def _device_notes(service: Service) -> Iterator[Remark]:
    """A pod gets a device only as a resource, and the accelerator's brings its own files."""
    run, usual = service.run, usual_run(service.accelerator).devices
    own = service.accelerator.device
    for device in (e for e in run.devices if e not in usual and not (own and e.startswith(own))):
        if not device.startswith("/dev/infiniband"):
            yield Remark.warning(
                f"Kubernetes cannot pass the device {device} by its path, so the manifest leaves "
                "it out"
            )
        elif not run.rdma_resource:
            yield Remark.note(
                f"the pods get no {device}, so the nodes will talk over TCP; name your cluster's "
                "RDMA resource with --rdma-resource or run.rdma_resource"
            )


def _registry_notes(service: Service) -> list[Remark]:
    if service.never_pull:
        return [
            Remark.note(
                f"the manifest names {service.image}, which is in no registry; load it on each "
                "node, or set `registry` and publish it"
            )
        ]
    # Naming one unasked would keep the service account's own pull secrets from the pod.
    if service.run.pull_secrets:
        return []
    return [
        Remark.note(
            "if the registry is private, pass --pull-secret with the Kubernetes Secret that holds "
            "its login"
        )
    ]


def _object(version: str, kind: str, name: str, spec: Manifest) -> Manifest:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _pod(service: Service, name: str, rank: int, cache: str) -> Manifest:
    size = f"{service.run.shm_size.upper()}i"
    volumes: list[Manifest] = [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": size}},
    ]
    mounts: list[Manifest] = [{"name": "shm", "mountPath": "/dev/shm"}]
    for part, place in service.cache_parts.items():
        volume, path = f"models{place.replace('/', '-')}", service.env[service.cache.variable]
        folder = {"path": Expansion(cache + part), "type": "DirectoryOrCreate"}
        volumes.append({"name": volume, "hostPath": folder})
        mounts.append({"name": volume, "mountPath": path + place})
    for number, mount in enumerate([*service.model_mounts, *service.mounts]):
        volumes.append({"name": f"host-{number}", **_volume(mount)})
        inside = {"mountPath": Expansion(mount.path), "readOnly": mount.read_only}
        mounts.append({"name": f"host-{number}", **inside})
    spec = {
        "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT=tcp://...
        "nodeSelector": {"kubernetes.io/arch": service.platform.partition("/")[2]},
        "containers": [_container(service, name, rank) | {"volumeMounts": mounts}],
        "volumes": volumes,
    }
    if service.is_confined:
        spec["automountServiceAccountToken"] = False
    if service.run.pull_secrets:
        spec["imagePullSecrets"] = [{"name": each} for each in service.run.pull_secrets]
    if service.network == "host" and service.nodes > 1:
        spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    role = "worker" if rank else "server"
    labels = {"app.kubernetes.io/name": name, "app.kubernetes.io/component": role}
    return {"metadata": {"labels": labels}, "spec": spec}


def _volume(mount: Mount) -> Manifest:
    if mount.is_in_home:
        raise BadInput(
            f"Kubernetes cannot mount a home folder, as in {mount.host}; name the folder on the "
            "node "
            f"with --mount /HOST:{mount.path}, or a claim with --mount CLAIM:{mount.path}"
        )
    if mount.is_volume:
        return {"persistentVolumeClaim": {"claimName": mount.host.lower().replace("_", "-")}}
    return {"hostPath": {"path": Expansion(mount.host)}}


def _container(service: Service, name: str, rank: int) -> Manifest:
    run, port = service.run, service.port(rank)
    index = Expansion("$(LWS_WORKER_INDEX)") if rank else None
    env: list[Manifest] = [{"name": key, "value": value} for key, value in service.env.items()]
    for key in service.passed:
        if key == "VLLM_HOST_IP":
            source: Manifest = {"fieldRef": {"fieldPath": "status.podIP"}}
        else:
            kind = "configMapKeyRef" if key in run.host_env else "secretKeyRef"
            source = {kind: {"name": name, "key": key, "optional": True}}
        env.append({"name": key, "valueFrom": source})
    security: Manifest = {"capabilities": {"add": run.cap_add}} if run.cap_add else {}
    if "seccomp=unconfined" in run.security_opt:
        security["seccompProfile"] = {"type": "Unconfined"}
    limits = {_resource(service): run.accelerators} if run.accelerators else {}
    limits |= {run.rdma_resource: 1} if run.rdma_resource else {}
    # A node would keep serving whatever a moving tag meant when it first saw it.
    is_moving = "/" in service.image and service.image.endswith(f":{service.name}")
    container: Manifest = {
        "name": "vllm",
        "image": service.image,
        "imagePullPolicy": "Never" if service.never_pull else is_moving and "Always",
        "args": service.rank_arguments(rank, Expansion("$(LWS_LEADER_ADDRESS)"), index),
        "env": env,
        "resources": limits and {"limits": limits},
        "securityContext": security,
        **(_probes(service, port) if port else {}),
    }
    return {key: value for key, value in container.items() if value}


def _resource(service: Service) -> str:
    if resource := service.run.resource or service.accelerator.resource:
        return resource
    raise BadInput(
        f"{service.name} needs {service.run.accelerators} accelerator(s), and Kubernetes needs "
        "their resource name: set run.resource, such as nvidia.com/gpu, or `run.accelerators: "
        "0` for none"
    )


def _loading_seconds(service: Service) -> int:
    """Wait for the model at least as long as vLLM itself is told to."""
    told = {**service.image_env, **service.env}.get("VLLM_ENGINE_READY_TIMEOUT_S", "")
    return max(LOADING_SECONDS, int(told) if told.isdecimal() else 0)


def _probes(service: Service, port: int) -> Manifest:
    ask: Manifest = {"httpGet": {"path": "/health", "port": port}}
    if service.flags.keys() & {"host", "uds", "ssl-certfile", "config"}:
        ask = {"exec": {"command": HEALTH_COMMAND}}  # it knows where the server really listens
    probe = ask | {"periodSeconds": _PROBE_PERIOD_S, "timeoutSeconds": HEALTH_SECONDS["timeout"]}
    return {
        "ports": [{"name": "http", "containerPort": port}],
        "startupProbe": probe | {"failureThreshold": _loading_seconds(service) // _PROBE_PERIOD_S},
        "readinessProbe": probe,
        "livenessProbe": probe | {"failureThreshold": 6},
    }
