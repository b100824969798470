# The processor, the console, the sidecar and the commands, in one image. See docs/kubernetes.md.
#   docker build --tag REGISTRY/supervisor-stream:0.1.0 .

# Any image with glibc, libstdc++, CA certificates, and Python 3.11 or newer with venv. Pin it by digest.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/pip/bin:$PATH
# pip lives in an environment of its own, which stays behind in this stage.
RUN python3 -m venv /opt/pip && python3 -m venv --without-pip /opt/supervisor
WORKDIR /src
COPY requirements/image.txt .
RUN pip --python /opt/supervisor/bin/python install --quiet --require-hashes --only-binary :all: -r image.txt
COPY pyproject.toml README.md LICENSE ./
COPY supervisor_stream supervisor_stream
RUN pip wheel --quiet --no-deps --wheel-dir dist . \
 && pip --python /opt/supervisor/bin/python install --quiet --no-deps --no-index dist/*.whl

FROM ${BASE}
LABEL org.opencontainers.image.title="supervisor-stream" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/supervisor /opt/supervisor
# Only /tmp needs to be writable.
ENV PATH=/opt/supervisor/bin:/usr/local/bin:/usr/bin:/bin HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# A base that lacks a shared library fails here, and not in the cluster.
RUN python -c "import supervisor_stream.processor.main, supervisor_stream.console.server"
ENTRYPOINT ["supervisor-stream"]
CMD ["--help"]
