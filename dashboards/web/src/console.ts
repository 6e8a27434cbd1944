// The GraphQL console: GraphiQL, bundled so that it works with no internet.

import { GraphiQL } from "graphiql";
import "graphiql/style.css";
import { createElement, type ComponentProps } from "react";
import { createRoot } from "react-dom/client";
import { hasSession, sessionHeaders } from "./api/session-key";

const TOKEN_KEY = "gridscope-token";

const FIRST_QUERY = `# Run with Ctrl-Enter. The book on the left describes every field.
{
  tasks(first: 5) {
    nodes {
      name
      user
      size
      lastRetry { running held succeeded failed }
      why { causes { blame meaning advice } }
    }
  }
}
`;

/**
 * Returns the token from the URL fragment, which is never sent to a server. Without a fragment token or a session,
 * prompts for a token. The token is kept until the tab closes.
 */
function findToken(): string {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  if (given === null && hasSession()) return "";
  const token =
    given ??
    sessionStorage.getItem(TOKEN_KEY) ??
    prompt("Token (from `gridscope token`), or nothing to use your certificate:")?.trim() ??
    "";
  sessionStorage.setItem(TOKEN_KEY, token);
  return token;
}

const token = findToken();

const fetcher: ComponentProps<typeof GraphiQL>["fetcher"] = async (request) => {
  const response = await fetch("/graphql", {
    method: "POST",
    headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}`, ...sessionHeaders() },
    body: JSON.stringify(request),
  });
  if (response.status === 401) {
    // Forget the rejected token, so that a reload prompts for a new one.
    sessionStorage.removeItem(TOKEN_KEY);
  }
  return (await response.json()) as Record<string, unknown>;
};

const container = document.getElementById("console");
if (container) {
  createRoot(container).render(
    createElement(GraphiQL, { fetcher, defaultQuery: FIRST_QUERY, isHeadersEditorEnabled: false }),
  );
}
