import os
import subprocess
import sys


def test_a_closed_output_pipe_is_not_an_error(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "cleverly.evidence.cli", "init", tmp_path / "made"]
    process = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writer)
    assert (process.returncode, process.stderr) == (0, "")


def test_help_imports_no_numerical_library():
    code = (
        "import sys, cleverly.evidence.cli as cli; cli.build_parser().format_help(); "
        "print({'numpy', 'pyarrow', 'distributed'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
