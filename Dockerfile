FROM python:3.12-slim AS build
# The trainer profile in docker-compose.yml sets this to "train".
ARG EXTRAS=postgres
COPY pyproject.toml README.md LICENSE /src/
COPY alembic /src/alembic
COPY backend /src/backend
COPY frontend /src/frontend
COPY trainers /src/trainers
RUN python -m venv /opt/stepwatch && /opt/stepwatch/bin/pip install --no-cache-dir "/src[${EXTRAS}]"

FROM python:3.12-slim
COPY --from=build /opt/stepwatch /opt/stepwatch
RUN useradd --uid 10001 --create-home stepwatch && install --directory --owner stepwatch /data
USER 10001
WORKDIR /data
ENV PATH="/opt/stepwatch/bin:${PATH}" \
    PYTHONUNBUFFERED=1 \
    STEPWATCH_HOST=0.0.0.0 \
    STEPWATCH_PORT=8750 \
    STEPWATCH_DB=/data/stepwatch.db \
    STEPWATCH_DIR=/data/spool
VOLUME /data
EXPOSE 8750
# http.client, since urllib would go through any proxy set in the environment.
HEALTHCHECK --interval=10s --timeout=10s --start-period=60s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['STEPWATCH_PORT']), timeout=8); c.request('GET', '/readyz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["stepwatch"]
CMD ["serve"]
