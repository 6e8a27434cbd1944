// The half of the session secret that is kept in local storage. The other half is a cookie.

const NAME = "gridscope-session";

export function sessionHeaders(): Record<string, string> {
  const key = localStorage.getItem(NAME);
  return key === null ? {} : { [NAME]: key };
}

export function hasSession(): boolean {
  return localStorage.getItem(NAME) !== null;
}

/** Calls `listener` when another tab signs in. */
export function onSessionFromOtherTab(listener: () => void): void {
  addEventListener("storage", ({ key, newValue }) => {
    if (key === NAME && newValue !== null) listener();
  });
}

export function keepSession(key: string | null): void {
  if (key === null) localStorage.removeItem(NAME);
  else localStorage.setItem(NAME, key);
}
