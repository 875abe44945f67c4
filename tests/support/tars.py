import io
import tarfile

_TYPES = {
    "file": tarfile.REGTYPE,
    "dir": tarfile.DIRTYPE,
    "symlink": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
}


def tar_of(entries):
    """Each entry is (kind, path, content or link[, mode, owner]), in the order given."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for kind, path, text, *status in entries:
            info = tarfile.TarInfo(path)
            info.type, (info.mode, info.uid) = _TYPES[kind], status or (0o755, 0)
            content = text.encode() if kind == "file" else b""
            info.size, info.linkname = len(content), text if "link" in kind else ""
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()
