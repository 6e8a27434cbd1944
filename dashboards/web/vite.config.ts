import { defineConfig } from "vite";

export default defineConfig({
  logLevel: "error",
  build: { rollupOptions: { input: "console.html" } },
});
