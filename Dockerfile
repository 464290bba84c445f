# Paceline in place of llama.cpp's server image, with the same host, port and health check.
# For a GPU: docker build --build-arg BACK_END=vulkan .
ARG BACK_END=cpu

FROM python:3.12-slim-trixie AS cpu

FROM cpu AS vulkan
# NVIDIA's Vulkan driver needs the GL libraries.
RUN apt-get update && apt-get install --yes --no-install-recommends libvulkan1 mesa-vulkan-drivers libegl1 libgl1 libgles2 \
    && rm -rf /var/lib/apt/lists/*

FROM cpu AS wheels
ARG BACK_END
RUN apt-get update && apt-get install --yes --no-install-recommends build-essential libvulkan-dev glslc spirv-headers
COPY --from=mambaorg/micromamba:2 /usr/bin/micromamba /usr/local/bin/
COPY . /paceline
RUN make -C /paceline dist

FROM ${BACK_END}
RUN apt-get update && apt-get install --yes --no-install-recommends curl && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheels,source=/paceline/dist,target=/dist pip install --no-cache-dir /dist/*.whl

ENV LLAMA_ARG_HOST=0.0.0.0 LLAMA_ARG_PORT=8080
EXPOSE 8080
WORKDIR /app
HEALTHCHECK CMD curl --fail "http://localhost:$LLAMA_ARG_PORT/health"
ENTRYPOINT ["paceline-server"]
