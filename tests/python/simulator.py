"""The simulated GPU of tests/gpu, whose simulator.h describes the settings and the counts."""

import ctypes


class Simulator:
    def __init__(self, build, monkeypatch):
        paths = {name: str(build / "gpu" / f"libsim_{name}.so") for name in ["cuda", "nvrtc"]}
        for name, path in paths.items():
            monkeypatch.setenv(f"EAVES_LIB{name.upper()}", path)
        self.monkeypatch = monkeypatch
        self.cuda, self.nvrtc = map(ctypes.CDLL, paths.values())
        self.cuda.sim_count.restype = ctypes.c_long
        self.cuda.sim_complaint.restype = ctypes.c_char_p
        self.configure()

    def configure(self, settings=""):
        """Replaces the settings, here and for child processes."""
        self.cuda.sim_configure(settings.encode())
        self.monkeypatch.setenv("EAVES_SIM", settings)

    def count(self, what):
        return self.cuda.sim_count(what.encode())

    @property
    def complaint(self):
        return self.cuda.sim_complaint().decode()
