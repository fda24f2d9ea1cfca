# A training image with rdzv added. From the repository's root:
#   docker build -f deploy/trainer.Dockerfile -t trainer .
# BASE is any image with torch 2.5 or later.
ARG BASE=docker.io/pytorch/pytorch:2.7.1-cuda12.6-cudnn9-runtime

FROM ${BASE}
COPY . /opt/rdzv-source
RUN python3 -m pip install --no-cache-dir /opt/rdzv-source
