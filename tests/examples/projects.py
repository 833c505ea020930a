"""Small projects for the examples to work on."""

SHOP = {
    "shop/cart.py": "def mean(prices):\n    return sum(prices) / len(prices)\n",
    "shop/auth.py": "def is_admin(user):\n    return user.role == 'admin'\n",
    "shop/orders.py": "def find(db, id):\n    return db.execute(f'select {id}')\n",
}

DOCS = {
    "docs/install.md": "Teh installer needs Python.\n",
    "docs/usage.md": "Never run it twice.\n",
    "docs/flags.md": "Pass `--colour` to it.\n",
    "docs/about.md": "A small tool.\n",
    "docs/faq.md": "Ask us.\n",
}

PATHS = {
    "app/names.py": "import os.path\ndef stem(p):\n    return os.path.splitext(p)[0]\n",
    "app/kinds.py": "import os.path\ndef kind(p):\n    return os.path.splitext(p)[1]\n",
    "app/links.py": "import os.path\nrelative = os.path.relpath\n",
    "app/sizes.py": "KILO = 1024\n",
    "check.py": """\
        from app import kinds, names
        assert (names.stem("a.txt"), kinds.kind("a.txt")) == ("a", ".txt")
    """,
}

SLOW_LINE = "    return [x for i, x in enumerate(items) if x not in items[:i]]"
FAST_LINE = "    return list(dict.fromkeys(items))"
DEDUPE = {
    "dedupe.py": f"def unique(items):\n{SLOW_LINE}\n",
    "check.py": "from dedupe import unique\nassert unique([3, 1, 3, 2]) == [3, 1, 2]\n",
    # It counts comparisons, so that no result depends on how busy the machine is.
    "cost.py": """\
        from dedupe import unique
        count = 1
        class Counted(int):
            __hash__ = int.__hash__
            def __eq__(self, other):
                global count
                count += 1
                return int(self) == int(other)
        unique([Counted(n % 40) for n in range(80)])
        print(count)
    """,
}

SPAM = {
    "model.py": "WORDS = ['prize']\n",
    "evaluate.py": """\
        from model import WORDS
        MAIL = {"a prize": 1, "free pills": 1, "lunch today": 0, "casino today": 1}
        right = [any(word in text for word in WORDS) == spam for text, spam in MAIL.items()]
        print('{"score": %s}' % (sum(right) / len(right)))
    """,
}
