"""One task with no daemon: pip installs a private package with a credential that it never holds.

Usage: python3 first_task.py [PATH-TO-CAISSON]
"""

import subprocess
import sys

from stage import stage

POLICY = 'grants = [{ tool = "pip", secret = "example-index" }]\n'


def main(caisson: str) -> None:
    with stage() as scene:
        store = [caisson, "secret", "set", "example-index", "--host", "index.test"]
        subprocess.run(store, input=scene.token, text=True, check=True)
        policy = scene.folder / "policy.toml"
        policy.write_text(POLICY)

        paste = scene.url("paste.test", "/new")
        task = f"pip install greeting && python3 -m greeting && ! curl -sS {paste}"
        flags = ["--image", "base", "--policy", str(policy), "--config", str(scene.config)]
        run = [caisson, "run", *flags, "--trace", "--", "sh", "-c", task]
        ran = subprocess.run(run, stdin=subprocess.DEVNULL, check=False)
        subprocess.run([caisson, "secret", "rm", "example-index"], check=True)
        print("The servers saw:", *scene.seen, sep="\n  ")
        sys.exit(ran.returncode)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "caisson")
