// A browser asks for a page without the key. This script then asks again, with a ticket.

import { KEY, ticketed } from "./key.js";

const url = new URL(location);
const given = url.searchParams.get("key");
url.searchParams.delete("key");
history.replaceState(null, "", url);

// Any site can link to `/?key=x`, so the stored key gives way only to one that the server takes.
let target = given && (await ticketed(url, given));
if (target) localStorage.setItem(KEY, given);
else target = await ticketed(url);

if (target) {
  const isReturn = performance.getEntriesByType("navigation")[0]?.type !== "navigate";
  if (!isReturn) sessionStorage.removeItem(`ccs-left ${url}`);
  location.replace(target);
} else {
  const heading = given ? "This link has expired" : "You are not signed in";
  document.title = `${heading} · ccs`;
  document.querySelector("h1").textContent = heading;
  document.querySelector("p").textContent = "Open the link that “ccs web” has printed in your terminal. Each time it starts, it prints a new one.";
  document.querySelector(".opening").classList.remove("opening");
}
