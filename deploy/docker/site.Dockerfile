# From the repository's root:
#   docker build -f deploy/docker/site.Dockerfile -t fedmore-site .
# PyTorch's Linux wheels bring the CUDA libraries. The host supplies the driver, through the
# NVIDIA Container Toolkit. For an older card or driver, give TORCH_INDEX: see docs/gpu.md.
FROM python:3.11-slim-bookworm

ARG TORCH_INDEX=""
COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt \
        ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch \
    && pip install --no-cache-dir --constraint /source/constraints.txt "/source[site]" \
    && rm -r /source \
    && useradd --uid 10001 --create-home --home-dir /state fedmore

USER 10001
WORKDIR /state
VOLUME /state
ENV FEDMORE_SITE_DIR=/state/site NVIDIA_DRIVER_CAPABILITIES=compute,utility
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9481); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["fedmore"]
CMD ["site", "run"]
