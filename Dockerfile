# Debian trixie has the glibc (2.39 or later) that the orjson wheels require.
FROM python:3.15-slim-trixie AS build
RUN pip install --no-cache-dir uv==0.14.1
ENV UV_PROJECT_ENVIRONMENT=/opt/pcaserve UV_COMPILE_BYTECODE=1 UV_LINK_MODE=copy UV_NO_CACHE=1
WORKDIR /source
# Dependencies are a separate layer, so a source change does not reinstall them.
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY README.md ./
COPY service service
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.15-slim-trixie
# PNG plots take Chinese, Japanese and Korean glyphs from a system font.
RUN apt-get update && apt-get install -y --no-install-recommends fonts-noto-cjk && rm -rf /var/lib/apt/lists/*
RUN useradd --system --uid 10001 --create-home pcaserve
COPY --from=build /opt/pcaserve /opt/pcaserve
ENV PATH=/opt/pcaserve/bin:$PATH
USER 10001
WORKDIR /home/pcaserve
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=3s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz', timeout=2)"]
CMD ["pcaserve", "serve", "--host", "0.0.0.0"]
