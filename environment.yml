# A GPU node, and the peers that the GPU benchmark times, all for CUDA 13. See docs/gpu.md.
name: gpu-sfinch
channels:
  - conda-forge
dependencies:
  - python=3.14
  - cuda-sanitizer-api=13
  - gxx
  - pip
  - pip:
      - cupy-cuda13x==14.3.*
      - numpy==2.4.*
      - numba==0.64.*  # the newest that cuML accepts
      - cuml-cu13==26.10.*
      - cuvs-cu13==26.10.*
      - torch>=2.14,<2.16  # 2.16 pins a CUDA toolkit that cuML refuses
      - flashlib==0.4.*
      - pytest>=9.2
      - hypothesis>=6.179
      - -e .[cuda13,plot]
