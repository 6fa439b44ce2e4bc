# Build from the project's root: docker build -f deploy/Dockerfile -t tilecar .
FROM python:3.11-slim-bookworm

# rasterio's wheel links to the system's expat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /src/
COPY tilecar /src/tilecar
RUN python -m venv /opt/tilecar && /opt/tilecar/bin/pip install --no-cache-dir /src

RUN useradd --create-home --uid 1000 tilecar
USER 1000
WORKDIR /home/tilecar
ENV PATH=/opt/tilecar/bin:$PATH
CMD ["tilecar", "--help"]
