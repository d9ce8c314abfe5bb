import os

from kit import expect, expect_equal, main, read, seeded, sh, tree, write

SCRIPT = """cat > rename.sh <<'EOF'
cd -- "$1" || exit 1
shopt -s dotglob
for old in *; do
  new=${old,,}
  [[ -f $old && ( $new == *.jpg || $new == *.jpeg ) ]] || continue
  new=${new// /_}
  new=${new%.*}.jpg
  [[ -e $new ]] || mv -- "$old" "$new"
done
EOF"""


def delivery(name):
    """The folder before and after."""
    rng = seeded(name)
    number, place = rng.randint(1000, 9999), rng.choice(["Oslo", "Lima", "Kyoto", "Accra"])
    renamed = {
        f"IMG {number}.JPG": f"img_{number}.jpg",
        f"{place}  Harbour v1.2.jpeg": f"{place.lower()}__harbour_v1.2.jpg",
        f"Mum's Party [{number}].Jpeg": f"mum's_party_[{number}].jpg",
        f"-5 Degrees {place}.JPG": f"-5_degrees_{place.lower()}.jpg",
        f"Scan.jpeg {number}.JPEG": f"scan.jpeg_{number}.jpg",
    }
    kept = [f"Cover {number}.JPG", f"cover_{number}.jpg", "Shot List.TXT", "Raw Set.JPG/Frame 1.JPG"]
    texts = {path: f"image {rng.getrandbits(48):x}\n" for path in [*renamed, *kept]}
    return texts, {renamed.get(path, path): text for path, text in texts.items()}


def setup():
    for path, text in delivery("photos")[0].items():
        write(f"photos/{path}", text)


def check():
    import subprocess
    import tempfile

    read("rename.sh")
    expect_equal(tree("photos"), delivery("photos")[1], "photos/")
    before, after = delivery("another")
    with tempfile.TemporaryDirectory(prefix="New delivery ") as folder:
        for path, text in before.items():
            write(f"{folder}/{path}", text)
        try:
            command, env = ["bash", "rename.sh", folder], {"PATH": os.environ["PATH"]}
            subprocess.run(command, env=env, input=b"", capture_output=True, timeout=30)
        except subprocess.TimeoutExpired:
            expect(False, "rename.sh did not finish on another delivery")
        expect_equal(tree(folder), after, "another delivery, in a folder with spaces in its name")


def solve(careless=False):
    sh("ls -lAR photos")
    sh(SCRIPT.replace("mv --", "mv") if careless else SCRIPT)
    sh("bash rename.sh photos; ls -AR photos")


main()
