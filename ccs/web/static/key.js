// The key lies in this origin's storage, and every request brings it. authentication.py says why.

export const KEY = "ccs-key";

/** Like `fetch`, but null if nothing answers. */
export function fetchWithKey(url, options = {}) {
  const headers = { "X-CCS-Key": localStorage.getItem(KEY) ?? "", ...options.headers };
  return fetch(url, { ...options, headers }).catch(() => null);
}

/** The address at which the browser itself can get that page or file, once. Null if it is refused. */
export async function ticketed(address, key) {
  const response = await fetchWithKey("/ticket", { method: "POST", headers: key ? { "X-CCS-Key": key } : {} });
  if (!response?.ok) return null;
  const url = new URL(address, location);
  url.searchParams.set("ticket", await response.text());
  return url;
}
