project('doubler')

py = import('python').find_installation()
py.install_sources('doubler/__init__.py', subdir: 'doubler')

custom_target(
  output: '_clkernels',
  command: [py, '-m', 'setuptools_clkernels', 'build', '-C', meson.project_source_root(), '--out', '@OUTPUT@'],
  build_always_stale: true,  # the plugin's own cache knows what has changed
  console: true,
  install: true,
  install_dir: py.get_install_dir() / 'doubler',
)
