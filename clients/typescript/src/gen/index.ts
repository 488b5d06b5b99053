export * from "./opcorelay/v1/admin_service_pb.js";
export * from "./opcorelay/v1/job_history_pb.js";
export * from "./opcorelay/v1/job_pb.js";
export * from "./opcorelay/v1/job_service_pb.js";
export * from "./opcorelay/v1/opco_service_pb.js";
export * from "./opcorelay/v1/sync_service_pb.js";
export * from "./opcorelay/v1/tenant_service_pb.js";
export * from "./opcorelay/v1/webhook_service_pb.js";
