# A tag such as v0.2.0 makes a draft release, with an archive of wheels for each system and back end.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner || 'ubuntu-24.04' }}
    container: ${{ matrix.container }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { name: linux-x86_64-cpu, back_end: cpu }
          - { name: linux-aarch64-cpu, back_end: cpu, runner: ubuntu-24.04-arm }
          - { name: macos-arm64-metal, back_end: metal, runner: macos-15 }
          - { name: linux-x86_64-vulkan, back_end: vulkan, container: "ubuntu:24.04", packages: libvulkan-dev glslc spirv-headers }
          - { name: linux-x86_64-cuda, back_end: cuda, container: "nvidia/cuda:12.8.1-devel-ubuntu24.04" }
          - { name: linux-x86_64-rocm, back_end: rocm, container: "rocm/dev-ubuntu-24.04:6.4", packages: hipblas-dev rocblas-dev }
    env:
      BACK_END: ${{ matrix.back_end }}
    steps:
      - name: Install the container's tools
        if: matrix.container
        env:
          PACKAGES: ${{ matrix.packages }}
        run: |
          apt-get update
          echo "$PACKAGES" | DEBIAN_FRONTEND=noninteractive xargs apt-get install --yes build-essential git python3-dev python3-venv
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        if: ${{ !matrix.container }}
        with:
          python-version: "3.12"
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.name == 'linux-x86_64-cpu'
      - name: Name AMD's compiler and cards
        if: matrix.back_end == 'rocm'
        run: |
          echo "HIPCXX=$(hipconfig -l)/clang" >> "$GITHUB_ENV"
          echo "CMAKE_ARGS=-DGPU_TARGETS=gfx90a;gfx942;gfx1030;gfx1100;gfx1101;gfx1151;gfx1200;gfx1201" >> "$GITHUB_ENV"
      - run: make dist
      - name: Serve the demo from the wheels
        if: matrix.back_end == 'cpu'
        run: scripts/check-installs wheels
      - name: Pack them
        env:
          NAME: ${{ matrix.name }}
        run: cd dist && tar -cf "paceline-$NAME.tar" ./*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            dist/*.tar
            ${{ matrix.name == 'linux-x86_64-cpu' && 'dist/*.tar.gz' || '' }}

  release:
    needs: wheels
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: files
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" files/* --repo "$GITHUB_REPOSITORY" --draft --generate-notes
