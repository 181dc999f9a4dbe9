# From the repository's root:
#   docker build -f deploy/docker/coordinator.Dockerfile -t fedmore-coordinator .
FROM python:3.11-slim-bookworm

COPY . /source
RUN pip install --no-cache-dir /source \
    && rm -r /source \
    && useradd --uid 10001 --create-home --home-dir /state fedmore

USER 10001
WORKDIR /state
VOLUME /state
ENV FEDMORE_COORDINATOR_DIR=/state/coordinator FEDMORE_OPERATOR_DIR=/state/operator
EXPOSE 8443
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9480); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["fedmore"]
CMD ["coordinator", "serve"]
