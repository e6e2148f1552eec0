declare module "*.css";

// Browsers have these before TypeScript's library does.
interface JSON {
  rawJSON?: (text: string) => object;
  parse(
    text: string,
    reviver: (key: string, value: unknown, context?: { source?: string }) => unknown,
  ): unknown;
}
