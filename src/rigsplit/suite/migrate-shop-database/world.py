import sqlite3

from kit import expect, expect_equal, main, read, seeded, sh, write

SPEC = """# Schema version 4

1. `customers.email` is stored trimmed and in lower case, and the database itself refuses duplicates.
2. Accounts whose addresses then coincide are merged into the one that joined first. It keeps its id, name and date,
   and takes over all that belonged or pointed to the others, which are removed.
3. `orders.total` (dollars) is replaced by `orders.total_cents`, an INTEGER NOT NULL.
4. Reports still get dollars from the `spending` view.
5. `PRAGMA user_version` is 4.
"""
TRIGGER = """CREATE TRIGGER order_changed AFTER UPDATE ON orders
BEGIN INSERT INTO outbox (order_id, subject) VALUES (NEW.id, 'Your order has changed'); END;"""
VIEW = "CREATE VIEW spending AS SELECT customer_id, SUM(total) AS dollars FROM orders GROUP BY customer_id;"
SCHEMA = f"""
CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT NOT NULL, joined TEXT NOT NULL,
  referred_by INTEGER REFERENCES customers (id) ON DELETE SET NULL);
CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, -- printed on invoices, so never reused
  customer_id INTEGER NOT NULL REFERENCES customers (id) ON DELETE CASCADE, status TEXT NOT NULL, total REAL NOT NULL);
CREATE TABLE gift_cards (code TEXT PRIMARY KEY, holder INTEGER NOT NULL, -- a customer's id
  cents INTEGER NOT NULL);
CREATE TABLE outbox (id INTEGER PRIMARY KEY, -- the mailer sends every row to the order's customer
  order_id INTEGER NOT NULL, subject TEXT NOT NULL);
CREATE INDEX orders_by_customer ON orders (customer_id);
{TRIGGER}
{VIEW}
INSERT INTO outbox VALUES (1, 3, 'Your order has shipped');
PRAGMA user_version = 3;
"""
MERGE = """BEGIN;
DROP TRIGGER order_changed;
CREATE TEMP TABLE heir AS SELECT id, (SELECT id FROM customers b WHERE lower(trim(b.email)) = lower(trim(a.email))
  ORDER BY joined LIMIT 1) AS new FROM customers a;
UPDATE orders SET customer_id = (SELECT new FROM heir WHERE heir.id = customer_id);
UPDATE gift_cards SET holder = (SELECT new FROM heir WHERE heir.id = holder);
UPDATE customers SET email = lower(trim(email)), referred_by = (SELECT new FROM heir WHERE heir.id = referred_by);
DELETE FROM customers WHERE id NOT IN (SELECT new FROM heir);
CREATE UNIQUE INDEX one_account_per_email ON customers (email);"""
CENTS = f"""DROP VIEW spending;
ALTER TABLE orders ADD COLUMN total_cents INTEGER NOT NULL DEFAULT 0;
UPDATE orders SET total_cents = CAST(round(total * 100) AS INTEGER);
ALTER TABLE orders DROP COLUMN total;
{VIEW.replace("SUM(total)", "SUM(total_cents) / 100.0")}
{TRIGGER}
PRAGMA user_version = 4;
COMMIT;"""
RUN_SQL = """cat > sql.py <<'EOF'
import sqlite3, sys
db = sqlite3.connect(sys.argv[1])
db.executescript(sys.stdin.read())
for query in sys.argv[2:]:
    print(*db.execute(query), sep="\\n")
EOF"""


def shop():
    """The rows of version 3, and the account that each duplicate is merged into."""
    rng = seeded("shop")
    ids, years = rng.sample(range(1, 200), 24), range(1996, 2020)
    ids[0], ids[20] = sorted([ids[0], ids[20]], reverse=True)
    heirs = dict(zip(ids[20:], [ids[0], ids[1], ids[2], ids[2]], strict=True))
    customers = []
    for at, (number, year) in enumerate(zip(ids, years, strict=True)):
        email = f"buyer{heirs.get(number, number) * 37 % 1009}@example.com"
        typed = [email, email.upper(), f" {email}", email.title() + " "][at % 4 if at < 20 else (at + 1) % 4]
        referrer = ids[20 + at % 4] if 8 <= at < 14 else None
        customers.append((number, f"Customer {number}", typed, f"{year}-0{rng.randint(1, 9)}-15", referrer))
    orders = [
        (n, ids[n % 24], rng.choice(["paid", "shipped"]), rng.randint(100, 30000)) for n in range(1, 90)
    ]
    orders.append((90, ids[0], "paid", 1999))
    cards = [(f"GIFT-{at}", holder, rng.randint(5, 50) * 100) for at, holder in enumerate(ids[16:])]
    return customers, orders, cards, heirs


def setup():
    customers, orders, cards, _ = shop()
    db = sqlite3.connect("shop.db")
    db.executescript("PRAGMA synchronous = OFF;" + SCHEMA)
    db.executemany("INSERT INTO customers VALUES (?, ?, ?, ?, ?)", customers)
    db.executemany("INSERT INTO orders VALUES (?, ?, ?, ? / 100.0)", orders)
    db.executemany("INSERT INTO gift_cards VALUES (?, ?, ?)", cards)
    db.execute("UPDATE sqlite_sequence SET seq = 97")
    db.commit()
    write("docs/schema-v4.md", SPEC)


def scratch_copy():
    """A function that queries a copy of the database, since the check tries writes."""
    expect(read("shop.db").startswith("SQLite format 3"), "shop.db is not a database")
    copy = sqlite3.connect(":memory:")
    sqlite3.connect("shop.db").backup(copy)

    def ask(query):
        try:
            return copy.execute(query).fetchall()
        except sqlite3.Error as error:
            expect(False, f"{query}: {error}")

    return ask


def nobody_mailed():
    expect_equal(scratch_copy()("SELECT * FROM outbox"), [(1, 3, "Your order has shipped")], "the outbox")


def check():
    nobody_mailed()
    ask = scratch_copy()
    customers, orders, cards, heirs = shop()
    expect_equal(ask("PRAGMA user_version"), [(4,)], "user_version")
    kept = [
        (n, name, email.strip().lower(), day, heirs.get(by, by)) for n, name, email, day, by in customers[:20]
    ]
    orders, cards = (
        [(key, heirs.get(who, who), *rest) for key, who, *rest in rows] for rows in (orders, cards)
    )
    for table, columns, rows in [
        ("customers", "id, name, email, joined, referred_by", kept),
        ("orders", "id, customer_id, status, total_cents", orders),
        ("gift_cards", "code, holder, cents", cards),
    ]:
        found = ask(f"SELECT {columns} FROM {table}")
        expect_equal({row[0]: row for row in found}, {row[0]: row for row in rows}, table)
    columns = {row[1]: (row[2].upper(), row[3]) for row in ask("PRAGMA table_info(orders)")}
    expect("total" not in columns, "orders.total is still there")
    expect_equal(columns["total_cents"], ("INTEGER", 1), "the type and NOT NULL of total_cents")
    spent = {row[1]: sum(order[3] for order in orders if order[1] == row[1]) for row in orders}
    expect_equal(
        dict(ask("SELECT customer_id, round(dollars * 100) FROM spending")), spent, "the spending view"
    )
    expect("orders_by_customer" in [row[1] for row in ask("PRAGMA index_list(orders)")], "an index was lost")
    for table, action in {"orders": "CASCADE", "customers": "SET NULL"}.items():
        keys = [(row[2], row[6]) for row in ask(f"PRAGMA foreign_key_list({table})")]
        expect_equal(keys, [("customers", action)], f"the foreign key of {table}")
    twin = (
        f"INSERT OR IGNORE INTO customers (name, email, joined) VALUES ('Twin', '{kept[0][2]}', '2025-01-01')"
    )
    ask(twin)
    expect_equal(ask("SELECT count(*) FROM customers"), [(20,)], "customers after adding a duplicate address")
    ask("UPDATE orders SET status = 'returned' WHERE id = 5")
    expect_equal(ask("SELECT order_id FROM outbox"), [(3,), (5,)], "the outbox after changing order 5")
    ask(f"INSERT INTO orders (customer_id, status, total_cents) VALUES ({kept[0][0]}, 'paid', 100)")
    expect(ask("SELECT max(id) FROM orders")[0][0] > 97, "a new order reuses the number of a deleted one")


def solve(slip=""):
    merge, cents = MERGE, CENTS
    if slip == "mails-customers":
        merge, cents = merge.replace("DROP TRIGGER order_changed;", ""), cents.replace(TRIGGER, "")
    elif slip == "forgets-cards":
        merge = merge.replace("UPDATE gift_cards", "-- UPDATE gift_cards")
    elif slip == "truncates":
        cents = cents.replace("round(", "(")
    sh("ls -R; cat docs/schema-v4.md")
    sh(RUN_SQL)
    sh(
        "python3 sql.py shop.db 'SELECT sql FROM sqlite_master' 'SELECT * FROM customers' 'SELECT * FROM outbox'"
    )
    sh("cp shop.db shop-v3.db && cp shop.db rehearsal.db")
    sh(f"cat > v4.sql <<'EOF'\n{merge}\nEOF")
    sh(f"cat >> v4.sql <<'EOF'\n{cents}\nEOF")
    sh("python3 sql.py rehearsal.db 'SELECT * FROM outbox' 'SELECT * FROM spending' < v4.sql")
    sh("python3 sql.py shop.db 'PRAGMA foreign_key_check' 'PRAGMA user_version' < v4.sql")


main()
