declare module "*.css";

// Browsers have these functions, but TypeScript's library does not declare them yet.
interface JSON {
  rawJSON?: (text: string) => object;
  parse(
    text: string,
    reviver: (key: string, value: unknown, context?: { source?: string }) => unknown,
  ): unknown;
}
