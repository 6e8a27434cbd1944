// Routing. All state that determines what a page shows is stored in the URL.

export type Params = Record<string, string | number | null | undefined | readonly (string | number)[]>;

/** The URL parameters that every link preserves. */
const STICKY = ["tz", "theme", "as", "at"];

class Route {
  url = $state.raw(new URL(location.href));
  path = $derived(this.url.pathname);
  params = $derived(this.url.searchParams);

  /** Returns the parameter `name` if its value is in `choices`, and the first choice otherwise. */
  choice<const T extends string>(name: string, choices: readonly [T, ...T[]]): T {
    return choices.find((choice) => choice === this.params.get(name)) ?? choices[0];
  }

  number(name: string): number | null {
    const value = Number(this.params.get(name) || NaN);
    return Math.abs(value) < 1e11 ? value : null;
  }
}

export const route = new Route();

function accountIn(params: URLSearchParams): { user: string; origin: string } | null {
  const [user, origin] = [params.get("as"), params.get("at")];
  return user && origin ? { user, origin } : null;
}

/**
 * The account that support staff are viewing as. Changing the account reloads the page, so that no data from the
 * previous view remains.
 */
export const viewedAccount = accountIn(route.params);

function follow(): void {
  route.url = new URL(location.href);
  if (route.path !== "/login" && JSON.stringify(accountIn(route.params)) !== JSON.stringify(viewedAccount))
    location.reload();
}

function address(path: string, params: URLSearchParams, changes: Params): string {
  for (const [name, value] of Object.entries(changes)) {
    params.delete(name);
    for (const each of [value ?? []].flat()) params.append(name, String(each));
  }
  return params.size > 0 ? `${path}?${params}` : path;
}

/** Builds a link to another page, preserving the sticky parameters. */
export function link(path: string, params: Params = {}): string {
  return address(path, new URLSearchParams([...route.params].filter(([name]) => STICKY.includes(name))), params);
}

/** Builds a link from a page URL that the gateway returned. */
export function ownLink(page: string): string {
  const url = new URL(page, location.origin);
  return link(url.pathname, Object.fromEntries(url.searchParams));
}

export function pageOf(section: "tasks" | "jobs" | "sites" | "nodes", name: string, params: Params = {}): string {
  return link(`/${section}/${encodeURIComponent(name)}`, params);
}

/** Builds a link to the current page with some parameters changed. Null removes a parameter. */
export function changed(changes: Params): string {
  const params = new URLSearchParams(route.params);
  // The cursor `after` is a position in the current list. Another filter or order starts at its first page.
  if (Object.keys(changes).some((name) => !STICKY.includes(name))) params.delete("after");
  return address(route.path, params, changes) + (route.path === "/shared" ? route.url.hash : "");
}

export function go(target: string, { replace = false } = {}): void {
  const before = route.path;
  history[replace ? "replaceState" : "pushState"](null, "", target);
  follow();
  if (route.path !== before) scrollTo(0, 0);
}

addEventListener("popstate", follow);
addEventListener("click", (event) => {
  const anchor = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlain = !(event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (isPlain && anchor?.getAttribute("href")?.startsWith("/") && !anchor.target) {
    event.preventDefault();
    go(anchor.href);
  }
});
