# Any Debian or Ubuntu whose Python is 3.11 or later.
ARG BASE=debian:13-slim
FROM ${BASE}

# ssh refuses to run for a user who has no entry in /etc/passwd.
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git openssh-client python3-venv tini util-linux \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/keelwright keelwright
ENV PATH=/opt/keelwright/bin:/opt/keelwright/venv/bin:$PATH LANG=C.UTF-8
WORKDIR /usr/src/keelwright

# From what changes least to what changes most, so that a rebuild keeps the downloads.
COPY controller/errors.py controller/
COPY controller/clients/cache.py controller/clients/conda_install.py controller/clients/tools.py controller/clients/
COPY deploy/stock.py deploy/
COPY pyproject.toml constraints.txt ./
RUN python3 -m venv /opt/keelwright/venv \
    && python -m deploy.stock requirements | pip install --no-cache-dir --constraint constraints.txt --requirement /dev/stdin \
    && python -m deploy.stock tools

COPY . .
ARG PROVIDERS="aws azure cloudflare gcp hetzner oci"
RUN python -m deploy.stock providers $PROVIDERS && pip install --no-cache-dir --no-deps . && pip check

# Only /var/lib/keelwright and /tmp are written to.
ENV HOME=/var/lib/keelwright \
    KEELWRIGHT_HOME=/var/lib/keelwright/home \
    KEELWRIGHT_CACHE=/var/lib/keelwright/cache \
    KEELWRIGHT_PROVIDER_MIRROR=/opt/keelwright/providers \
    KEELWRIGHT_HELM=helm \
    KEELWRIGHT_KUBECTL=kubectl \
    KEELWRIGHT_SOPS=sops \
    KEELWRIGHT_TOFU=tofu
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/keelwright
ENTRYPOINT ["tini", "--", "keelwright"]
CMD ["run"]
