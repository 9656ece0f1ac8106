# The hub's own processes and the command line, and nats-server for `squadbus hub node`.
FROM python:3.12-slim
COPY --from=nats:2.15-alpine /usr/local/bin/nats-server /usr/local/bin/
COPY . /source
RUN pip install --no-cache-dir /source && rm -rf /source && useradd --uid 10001 --user-group --create-home squadbus \
    && install -d -o 10001 -g 10001 -m 700 /data /servers /servers/nats-1 /servers/nats-2 /servers/nats-3 \
        /servers/redis /servers/standby-1
ENV SQUADBUS_HOME=/data
USER 10001:10001
ENTRYPOINT ["squadbus"]
