# From the top of the repository: docker build -f docker/Dockerfile -t watchbill .
ARG GO_IMAGE=golang:1.26
ARG ETCD_IMAGE=etcd-from-source
ARG PYTHON_IMAGE=python:3.13-slim

FROM ${GO_IMAGE} AS etcd-from-source
COPY docker/build-etcd /
RUN sh /build-etcd /usr/local/bin

FROM ${ETCD_IMAGE} AS etcd

FROM ${PYTHON_IMAGE}
# A new volume takes its owner from the folder that it is mounted on.
RUN echo 'watchbill:x:10001:10001::/home/watchbill:/bin/sh' >>/etc/passwd \
 && echo 'watchbill:x:10001:' >>/etc/group \
 && for folder in /home/watchbill /var/lib/watchbill /var/lib/etcd /tls/member /tls/client; do \
      mkdir -p $folder && chown 10001:10001 $folder || exit; \
    done
COPY --from=etcd /usr/local/bin/etcd* /usr/local/bin/
COPY . /usr/src/watchbill/
ARG EXTRAS=server,kubernetes
RUN python3 -m pip install --no-cache-dir "/usr/src/watchbill[${EXTRAS}]" \
 && cp /usr/src/watchbill/docker/bin/* /usr/local/bin/ && chmod 755 /usr/local/bin/watchbill-*

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /home/watchbill
# Below the mount point, which Kubernetes leaves writable by all.
ENV WATCHBILL_STATE_DIR=/var/lib/watchbill/state
EXPOSE 7400
HEALTHCHECK --interval=5s --timeout=10s --start-period=60s CMD ["watchbill-health"]
CMD ["watchbill", "serve", "--listen", "0.0.0.0:7400"]
