# docker build --target cpu -t chainer-guard .          docker run --rm chainer-guard
# docker build --target cuda -t chainer-guard:cuda .    docker run --rm --gpus all chainer-guard:cuda

FROM python:3.13.15-slim-trixie AS base
# tini passes SIGTERM on to the command, which as process 1 would ignore it, and reaps orphaned workers.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 trainer
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
COPY . /opt/chainer-guard
WORKDIR /home/trainer
ENTRYPOINT ["tini", "--"]

FROM base AS cuda
RUN sh /opt/chainer-guard/tools/image/install cuda
# The NVIDIA Container Toolkit mounts the driver: `compute` is CUDA, and `utility` is NVML.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
CMD ["python", "-m", "chainer_guard.smoke", "--device", "0"]

# Last, so that it is the default target.
FROM base AS cpu
RUN sh /opt/chainer-guard/tools/image/install cpu
USER 1000
CMD ["python", "-m", "chainer_guard.smoke"]
