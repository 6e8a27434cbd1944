// The page that a visitor wanted when they were asked to sign in. It is kept in local storage, because a sign-in link
// usually opens in a new tab.

const NAME = "gridscope-return-page";
const LIFETIME_MILLISECONDS = 30 * 60_000;

export function keepReturnPage(page: string): void {
  localStorage.setItem(NAME, JSON.stringify({ page, expires: Date.now() + LIFETIME_MILLISECONDS }));
}

export function returnPage(): string | undefined {
  const kept = JSON.parse(localStorage.getItem(NAME) ?? "null") as { page: string; expires: number } | null;
  return kept && kept.expires > Date.now() ? kept.page : undefined;
}

export function forgetReturnPage(): void {
  localStorage.removeItem(NAME);
}
