// Keys, details that load when opened, and live updates. Every page can be read without this.
"use strict";
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const shown = (selector) => all(selector).filter((element) => element.getClientRects().length);

async function load(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// A run in a list has the focus; a step is the address's target, so that the address is always a link to it.
const current = () => document.activeElement.closest("a[data-item]") ?? document.querySelector("[data-item]:target");

function move(by) {
  const items = shown("[data-item]");
  const place = items.indexOf(current());
  const item = items[place < 0 ? 0 : place + by];
  if (item?.matches("a")) item.focus();
  else if (item) location.replace(`#${item.id}`);
}

const actions = {
  j: () => move(1),
  k: () => move(-1),
  x: () => current()?.closest("tr")?.querySelector("input")?.click(),
  e() {
    const details = current() ? all("details", current()) : [];
    const open = details.some((one) => !one.open);
    for (const one of details) one.open = open;
  },
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (event.target.matches("select, [type=text], [type=search]")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const [control] = shown(`[data-key="${CSS.escape(event.key)}"]`);
  if (actions[event.key]) actions[event.key]();
  else if (control?.matches("[type=search]")) control.select();
  else if (control) control.click();
  else return;
  if (control?.matches("[type=radio]")) control.form.elements.note.focus();
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target.matches("select")) target.form.requestSubmit();
  if (target.name === "run") document.querySelector("#compare").disabled = all("[name=run]:checked").length !== 2;
});

document.addEventListener("toggle", async ({ target }) => {
  const from = target.dataset.from;
  if (!from || !target.open) return;
  delete target.dataset.from;
  const part = await load(from).then((page) => page.getElementById(from.split("#")[1]), () => null);
  part?.removeAttribute("id");
  if (part) target.append(part);
  else target.dataset.from = from;
}, true);

// The server searches traces for a moment at a time, and leaves a link to the rest.
async function searchOn() {
  for (let rest; (rest = document.querySelector("#paging [data-searching]")) && all(".runs tbody tr").length < 100; ) {
    const page = await load(rest.href);
    document.querySelector(".runs tbody").append(...all(".runs tbody tr", page));
    document.querySelector("#paging").replaceWith(page.querySelector("#paging"));
  }
}

// What the server last sent for each live part: one that is the same is left as the reader has it.
const sources = new Map(document.body.dataset.pulse ? all("[data-live]").map((part) => [part.id, part.outerHTML]) : []);

function update(page) {
  for (const part of all("[data-live]", page).reverse()) {
    const old = document.getElementById(part.id);
    if (sources.get(part.id) === part.outerHTML) continue;
    sources.set(part.id, part.outerHTML);
    const fresh = part.cloneNode(true);
    if (!old) {
      const next = document.getElementById(part.nextElementSibling?.id);
      if (!next) return location.reload();
      next.before(fresh);
      continue;
    }
    const focused = old.contains(document.activeElement) && document.activeElement.id;
    all("details", old).forEach((one, place) => one.open && all("details", fresh)[place]?.setAttribute("open", ""));
    for (const box of all(":checked", old)) fresh.querySelector(`#${CSS.escape(box.id)}`)?.setAttribute("checked", "");
    old.replaceChildren(...fresh.childNodes);
    old.className = fresh.className;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

async function follow(pulse) {
  let connected = true;
  try {
    const now = document.hidden ? pulse : await (await fetch("/pulse")).text();
    if (now !== pulse) update(await load(location.href));
    pulse = now;
  } catch {
    connected = false;
  }
  document.querySelector("#offline").hidden = connected;
  setTimeout(follow, 1500, pulse);
}

if (sources.size) setTimeout(follow, 500, document.body.dataset.pulse);
searchOn();
