"""Runs the commands of the manual as they stand, in a copy of the repository.

Two of their programs are stood in for. `docker` builds with buildah, and pushes straight into the
node. `sleep` ends as soon as the kubelet has brought the token's Secret to every pod.
"""

import re
import shlex
import shutil

from tests.deploy import images
from tests.support.processes import ROOT

REGISTRY = "registry.test/team"

_STAND_INS = """
docker() {{
  case $1 in
    build) BUILDAH_ISOLATION=chroot {buildah} "$1" --volume={wheels}:/wheels:ro "${{@:2}}" ;;
    push)
      {buildah} push --quiet "$2" "docker-archive:image.tar:$2"
      ctr --namespace=k8s.io images import image.tar
      rm image.tar ;;
    *) return 1 ;;
  esac
}}
sleep() {{
  # A change to a pod makes the kubelet look at its volumes at once.
  kubectl annotate pods --all --overwrite "looked=$RANDOM"
  wanted=$(kubectl get secret rdzv-token -o 'jsonpath={{.data.token}}' | base64 -d)
  for pod in $(kubectl get pods -o 'jsonpath={{.items[*].metadata.uid}}'); do
    file=/var/lib/kubelet/pods/$pod/volumes/kubernetes.io~secret/token/token
    while [ -e "$file" ] && [ "$(cat "$file")" != "$wanted" ]; do command sleep 0.5; done
  done
}}
"""


def blocks(page, heading):
    """The shell commands between this heading and the next."""
    sections = re.split(r"^#+ (.*)\n", (ROOT / "docs" / page).read_text(), flags=re.MULTILINE)
    text = sections[sections.index(heading) + 1]
    return re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


class Manual:
    def __init__(self, namespace):
        self.namespace, self.clone = namespace, namespace.processes.folder / "clone"
        ignored = shutil.ignore_patterns(".venv*", ".git", ".tools", "__pycache__", ".*_cache")
        shutil.copytree(ROOT, self.clone, symlinks=True, ignore=ignored)
        # In the node's memory, so that it goes with the node.
        buildah = images.Buildah(f"/var/lib/buildah/{namespace.name}", images.bases())
        self._stand_ins = _STAND_INS.format(
            buildah=shlex.join(buildah.command), wheels=images.wheels()
        )

    def follow(self, heading, number=0, page="kubernetes.md", **variables):
        return self.run(blocks(page, heading)[number], **variables)

    def run(self, script, **variables):
        script = self._stand_ins + script
        return self.namespace.sh(script, cwd=self.clone, REGISTRY=REGISTRY, **variables)

    def pushed(self):
        """As if the server's image had been built and pushed, which another test does."""
        tag = f"ctr --namespace=k8s.io images tag --force {images.SERVER} {REGISTRY}/rdzv:0.2.0"
        self.namespace.sh(tag)
        return self


def first_job(notes):
    """The commands that the chart's notes say to paste."""
    return re.search(r"^kubectl.*status hello$", notes, re.MULTILINE | re.DOTALL)[0]
