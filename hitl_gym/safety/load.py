"""One reader for the files of built filters and of learned ones."""

from pathlib import Path

from hitl_gym.safety.learned import filter as learned
from hitl_gym.safety.storage import SavedCertificate, load_certificate
from hitl_gym.support.files import PathLike, is_labelled


def load_filter(path: PathLike) -> SavedCertificate | learned.LearnedCertificate:
    """Read what `certificate.save` wrote, for the `certificate=` of a `SafetyFilter` or a `Shield`.

    The file holds no code, so you give the plant and the safe set again. If they are not those that
    the filter was built for, they are refused with a list of what differs. Limits, errors, faces
    and maps are compared number by number. Equations are compared at 512 points and a margin at
    16,384, so a change that is confined to a small region between those can go unnoticed.

    The stored proof is not checked again, so load only files that you trust. A file from another
    release opens with a warning, and the filter is then built again. `risk=` and its account are
    not stored.
    """
    if Path(path).is_file() and is_labelled(Path(path), learned.FORMAT):
        return learned.load_learned(path)
    return load_certificate(path)
