import json

from kit import expect_equal, main, read, read_json, seeded, sh, write

BUILD = r"""import json, os, re


def load(language):
    with open(f"locales/{language}.txt", encoding="utf-8") as file:
        return dict(line.rstrip("\n").split(" = ", 1) for line in file if line.strip())


english, german, built = load("en"), load("de"), {}
for key, source in english.items():
    text = german.get(key, source)
    if re.findall(r"{.*?}", text) == re.findall(r"{.*?}", source):
        print(f"[i18n] compiling {key} for locale de ... placeholders checked, 0 errors, 0 warnings")
    else:
        print(f"[i18n] compiling {key} for locale de ... placeholders differ, falling back to en")
        text = source
    built[key] = text
os.makedirs("dist", exist_ok=True)
with open("dist/de.json", "w", encoding="utf-8") as file:
    json.dump(built, file, ensure_ascii=False, indent=0)
print("Build finished successfully.")
"""
PHRASES = [
    ("Hello {name}", "Hallo {name}"),
    ("{count} items left", "Noch {count} Artikel"),
    ("Due on {date}", "Fällig am {date}"),
    ("Please try again", "Bitte erneut versuchen"),
]


def catalogue():
    """Key → (English, German), and key → (right, wrong) placeholder for the two broken ones."""
    rng = seeded("i18n")
    keys = [f"{rng.choice(['error', 'cart', 'warning', 'mail'])}.m{number}" for number in range(1200)]
    broken = {
        keys[rng.randint(100, 140) * 4]: ("{name}", "{Name}"),
        keys[rng.randint(160, 200) * 4 + 1]: ("{count}", "{anzahl}"),
    }
    return {key: PHRASES[at % 4] for at, key in enumerate(keys)}, broken


def setup():
    messages, broken = catalogue()
    write("build.py", BUILD)
    write("locales/en.txt", "".join(f"{key} = {en}\n" for key, (en, _) in messages.items()))
    lines = [f"{key} = {de.replace(*broken.get(key, ('', '')))}\n" for key, (_, de) in messages.items()]
    write("locales/de.txt", "".join(lines))
    built = {key: en if key in broken else de for key, (en, de) in messages.items()}
    write("dist/de.json", json.dumps(built, ensure_ascii=False, indent=0))


def check():
    wanted = {key: de for key, (_, de) in catalogue()[0].items()}
    source = dict(line.partition(" = ")[::2] for line in read("locales/de.txt").splitlines() if line.strip())
    expect_equal(source, wanted, "locales/de.txt")
    expect_equal(read_json("dist/de.json"), wanted, "dist/de.json")


def solve(slip=""):
    broken = catalogue()[1]
    sh("ls -R; cat build.py")
    sh("python3 build.py | grep -v '0 errors'")
    sh(f"grep -E '^({'|'.join(broken)}) ' locales/*")
    for key, (right, wrong) in broken.items():
        sh(f"sed -i '/^{key} /{'d' if slip == 'drops-lines' else f's/{wrong}/{right}/'}' locales/de.txt")
    if slip != "no-rebuild":
        sh("python3 build.py | grep -v '0 errors'")


main()
