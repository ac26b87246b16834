# Images that run the benchmarks with no network. Build one from the repository's root:
#   docker build -f docker/Dockerfile --target cuda -t imwm-cuda .
FROM python:3.12-slim AS base
# torch.compile needs a C++ compiler.
RUN apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
WORKDIR /imwm
COPY pyproject.toml README.md ./
COPY imwm_jax imwm_jax
COPY benchmarks benchmarks
ENV PIP_NO_CACHE_DIR=1
ENTRYPOINT ["python", "-m", "benchmarks.compare", "--out=/results/speed"]

FROM base AS cpu
RUN pip install . -r benchmarks/peers.txt
CMD ["--suites=headline"]

FROM base AS cuda
RUN pip install ".[cuda]" -r benchmarks/peers.txt
CMD ["--suites=accelerator", "--skip=looped,sharded", "--together", "--minutes=7.5"]

# The peers have no TPU backend.
FROM base AS tpu
RUN pip install ".[tpu]"
CMD ["--suites=accelerator", "--nopeers", "--minutes=7.5"]
