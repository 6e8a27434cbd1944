import { svelte } from "@sveltejs/vite-plugin-svelte";
import { defineConfig, loadEnv } from "vite";

export default defineConfig(({ mode }) => {
  const gateway = { target: loadEnv(mode, ".", "GRIDSCOPE_").GRIDSCOPE_URL ?? "http://127.0.0.1:8470" };
  return {
    logLevel: "error",
    plugins: [svelte()],
    // Do not inline SVG files: the content security policy forbids data: URLs.
    build: {
      assetsInlineLimit: (file) => (file.endsWith(".svg") ? false : undefined),
      rollupOptions: { input: ["index.html", "console.html"] },
    },
    server: {
      host: "127.0.0.1",
      proxy: {
        "/graphql": gateway,
        "/diagnose": gateway,
        "/session": gateway,
        "/shared": { ...gateway, bypass: ({ method, url }) => (method === "GET" ? url : undefined) },
      },
    },
  };
});
