// What the operator had on each entry of the tab's history, so that Back returns to the same place.

/** @import {Listing} from "./listing.js" */

export class Visit {
  /** @type {Map<string, Listing>} What each list shows. */
  pages = new Map();
  /** @type {Set<string>} The ids of the jobs that are ticked. */
  selected = new Set();
  /** True from Back or Forward until the page is drawn again. */
  isReturning = false;
  #scroll = 0;
  #focusedLink = { href: "", index: 0 };

  leave() {
    if (this.isReturning) return;
    const focused = /** @type {Element} */ (document.activeElement);
    const href = focused.getAttribute("href") ?? "";
    this.#focusedLink = { href, index: linksTo(href).findIndex((link) => link === focused) };
    this.#scroll = scrollY;
    this.isReturning = true;
  }

  /** Call it each time that the page has been drawn. */
  restore() {
    if (!this.isReturning) return;
    linksTo(this.#focusedLink.href)[this.#focusedLink.index]?.focus({ preventScroll: true });
    scrollTo(0, this.#scroll);
    this.isReturning = false;
  }
}

/** @type {Map<number, Visit>} */
const visits = new Map();

// The browser would restore the scroll at once, before the page has its data and so its height.
history.scrollRestoration = "manual";

/** The visit of the history's present entry. */
export function currentVisit() {
  if (history.state === null) history.replaceState(Math.random(), "");
  const visit = visits.get(history.state) ?? new Visit();
  visits.set(history.state, visit);
  return visit;
}

/** @param {string} href */
function linksTo(href) {
  return [...document.querySelectorAll("a")].filter((link) => link.getAttribute("href") === href);
}
