# The operator, the client library and both commands.
FROM python:3.15-slim AS build
WORKDIR /source
RUN python -m venv --without-pip /opt/bulkheads
COPY pyproject.toml constraints.txt ./
COPY crds crds
COPY client client
COPY operator operator
RUN pip --python /opt/bulkheads/bin/python install --no-cache-dir --constraint constraints.txt '.[operator,proxy]'

FROM python:3.15-slim
RUN useradd --uid 65532 --no-create-home --shell /usr/sbin/nologin bulkheads
COPY --from=build /opt/bulkheads /opt/bulkheads
ENV PATH=/opt/bulkheads/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["bulkheads-operator"]
CMD ["run"]
