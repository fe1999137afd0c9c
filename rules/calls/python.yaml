# The standard library and small utility packages. The interpreter itself handles container functions such as zip.
- does: length
  names: [len]
- does: keep
  names: [int, float, bool, copy, deepcopy, tqdm, delayed, abspath, realpath, dedent, normpath,
    expanduser, fspath, StringIO, BytesIO, dumps, loads]
- does: sort
  names: [sorted]
- does: statistic
  names: [Counter]
- does: nothing
  names: [print, seed, exists, makedirs, listdir]
- does: shuffle
  names: [shuffle]
  assume: {inplace: 1}
- does: duration
  names: [timedelta, relativedelta]
- does: path
  names: [join, Path, PurePath, PosixPath]
- does: parent
  names: [dirname, getcwd, cwd]
- does: environment
  names: [getenv, os.environ, os.environ.get]
- does: open
  names: [open]
- does: write
  names: [dump]
- does: load
  names: [load]
