# The server, the agent and the CLI, with no torch. From the repository's root:
#   docker build -f deploy/Dockerfile -t rdzv .
# BASE is any image with Python 3.10 or later and its venv module.
ARG BASE=docker.io/library/python:3.12-slim

FROM ${BASE} AS build
COPY pyproject.toml README.md /source/
COPY proto /source/proto
COPY server /source/server
COPY client /source/client
COPY torch_backend /source/torch_backend
RUN python3 -m venv /opt/rdzv \
 && /opt/rdzv/bin/pip install --no-cache-dir "/source[server]" \
 && /opt/rdzv/bin/pip uninstall --yes --quiet pip setuptools

FROM ${BASE}
COPY --from=build /opt/rdzv /opt/rdzv
RUN install -d -o 10001 -g 10001 /var/lib/rdzv
ENV PATH=/opt/rdzv/bin:/usr/local/bin:/usr/bin:/bin \
    RDZV_LISTEN=0.0.0.0:29600 \
    RDZV_HTTP=0.0.0.0:29601 \
    RDZV_STATE=/var/lib/rdzv/state
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
EXPOSE 29600 29601
CMD ["rdzv-server"]
